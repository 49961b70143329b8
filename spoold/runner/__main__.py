"""Started by path, in an interpreter that sees nothing but the standard library and this tree."""

import os
import sys

sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))

if sys.argv[1] == "scoped":
    from spoold.runner.spawn import resume_in_scope

    resume_in_scope(int(sys.argv[2]), int(sys.argv[3]))
else:
    from spoold.runner.fork_server import serve

    serve(open_files=int(sys.argv[2]))
