from fatwood._cli import main

main()
