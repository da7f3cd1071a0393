"""The command line: parse the arguments, call a command, and print its result.

Each handler imports its command in its body, so that `kndar --help` loads neither NumPy nor pydantic.
"""
