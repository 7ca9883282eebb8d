from probeline.cli import main

main()
