"""Opening a store, and upgrading it from an earlier format.

The field names and other strings in this package are storage format, and are never renamed.
"""
