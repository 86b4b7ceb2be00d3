from agl.cli import main

raise SystemExit(main())
