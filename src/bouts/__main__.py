from bouts.cli import main

main()
