"""Hot folders: taking dropped files as data, and moving each on when its handler has ended."""
