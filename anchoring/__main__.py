from anchoring.cli import main

raise SystemExit(main())
