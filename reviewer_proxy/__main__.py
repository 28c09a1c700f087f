from reviewer_proxy.cli.main import main

main()
