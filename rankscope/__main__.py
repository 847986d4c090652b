from rankscope.cli.main import main

main()
