from parcpd.cli import main

raise SystemExit(main())
