"""The one list of policies. The settings model and the chain are built from it."""

from tokenweir_policies.builtin.clean import Clean
from tokenweir_policies.builtin.dedupe import Dedupe
from tokenweir_policies.builtin.flex import Flex
from tokenweir_policies.builtin.grounding import Grounding
from tokenweir_policies.builtin.history import History
from tokenweir_policies.builtin.intents import Intents
from tokenweir_policies.builtin.json_guard import JsonGuard
from tokenweir_policies.builtin.keep_warm import KeepWarm
from tokenweir_policies.builtin.loop_guard import LoopGuard
from tokenweir_policies.builtin.output_cap import OutputCap
from tokenweir_policies.builtin.prompt_cache import PromptCache
from tokenweir_policies.builtin.routing import Routing
from tokenweir_policies.builtin.stable_prefix import StablePrefix
from tokenweir_policies.builtin.tools import Tools
from tokenweir_policies.builtin.trial import Trial
from tokenweir_policies.core.policy import AnyPolicy

ORDER: tuple[type[AnyPolicy], ...] = (
    JsonGuard,  # first, so that it is the last to see a reply
    Dedupe,
    Intents,
    StablePrefix,  # before the other rewrites, which then see a cache that holds
    Tools,  # before history, which prices the prompt as it will be sent
    Clean,  # before history, for the same reason
    History,  # before any policy that adds a message, since it remembers turns by index
    LoopGuard,
    Grounding,
    Routing,  # after history, so that it prices the shortened prompt
    Trial,
    OutputCap,  # after routing, since the room for reasoning depends on the model
    Flex,  # before prompt_cache, since a change of tier loses the cache
    PromptCache,  # after every rewrite, since markers go on the final prompt
    KeepWarm,  # last, since it keeps what is marked
)

# The policies' names, by the traits that `Policy` declares.
NAMES = frozenset(policy.name for policy in ORDER)
REWRITE_PROMPT = frozenset(policy.name for policy in ORDER if policy.rewrites_prompt)
CHANGE_MODEL = frozenset(policy.name for policy in ORDER if policy.changes_model)
CONTROL_CACHE = frozenset(policy.name for policy in ORDER if policy.controls_cache)
CHANGE_TIER = frozenset(policy.name for policy in ORDER if policy.changes_tier)
MAKE_TRIALS = frozenset(policy.name for policy in ORDER if policy.makes_trials)
PLACE_MARKERS = frozenset(policy.name for policy in ORDER if policy.places_markers)
CAP_OUTPUT = frozenset(policy.name for policy in ORDER if policy.caps_output)
RUN_IN_HOLDOUT = frozenset(policy.name for policy in ORDER if policy.runs_in_holdout)
MAY_COST_MORE = frozenset(policy.name for policy in ORDER if policy.may_cost_more)

PARSE_FAILURES = frozenset(flag for policy in ORDER for flag in policy.parse_failure_flags)
