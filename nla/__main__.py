from nla.cli import main

raise SystemExit(main())
