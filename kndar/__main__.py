from kndar.cli.app import main

main()
