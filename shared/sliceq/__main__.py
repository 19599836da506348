from sliceq_cli.main import main

main()
