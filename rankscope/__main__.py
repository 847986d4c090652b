from rankscope._cli.main import main

main()
