from wootz.cli import main

main()
