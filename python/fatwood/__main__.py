from fatwood._commands import main

main()
