from muzero.cli.main import main

main()
