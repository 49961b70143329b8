from spoold.client import Client as Client
from spoold.client import TaskHandle as TaskHandle
from spoold.errors import BadConfig as BadConfig
from spoold.errors import NoAnswer as NoAnswer
from spoold.errors import NoDaemon as NoDaemon
from spoold.errors import NotAllowed as NotAllowed
from spoold.errors import NotFound as NotFound
from spoold.errors import OutputLost as OutputLost
from spoold.errors import Refusal as Refusal
from spoold.errors import TimedOut as TimedOut
from spoold.errors import WrongUsage as WrongUsage
from spoold.errors import WrongVersion as WrongVersion

__version__: str
