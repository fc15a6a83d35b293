from textsr.cli.main import main

main()
