from tasktime.cli import main

main()
