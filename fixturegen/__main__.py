from fixturegen.cli.main import main

main()
