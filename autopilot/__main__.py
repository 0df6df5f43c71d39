from autopilot.cli.main import main

main()
