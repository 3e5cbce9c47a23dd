from foxfleet.cli import main

main()
