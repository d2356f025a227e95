"""What-if simulations: the cheapest pool, the safest queue, the quickest rollout."""

from simkit.whatif.pool.policy.state import PoolState
from simkit.whatif.reports import WhatIfResult
from simkit.whatif.results import WhatIfCase, WhatIfDemand, WhatIfSearch, WhatIfTrace
from simkit.whatif.running import run_whatif
from simkit.whatif.statistics import Estimate

__all__ = [
    "Estimate",
    "PoolState",
    "WhatIfCase",
    "WhatIfDemand",
    "WhatIfResult",
    "WhatIfSearch",
    "WhatIfTrace",
    "run_whatif",
]
