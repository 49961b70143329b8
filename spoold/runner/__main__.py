"""The daemon's small programs. They start by path, and see only the standard library and spoold."""

import os
import sys

sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))

match sys.argv[1:]:
    case ["scoped", waiting, report]:
        from spoold.process.spawn import resume_in_scope

        resume_in_scope(int(waiting), int(report))
    case ["pam", open_files, user]:
        from spoold.runner import inheritance, pam

        inheritance.shed(int(open_files))
        pam.report(user)
    case ["fork-server", open_files, _]:
        from spoold.runner import fork_server, inheritance

        inheritance.shed(int(open_files))
        fork_server.serve()
