"""The starter files that ``gridworld check --starter`` prints for students to complete."""

from ..utils.parameters import get_parameter_defaults
from . import planning
from .checker import LEARNING_ALGORITHMS, Assignment

_PLANNER_TEMPLATE = '''
def {name}({parameters}):
    """P[s][a] lists the outcomes of action a in state s, each as (probability, next_state, reward, done).

    {task}
    """
    V = np.zeros(len(P))
    raise NotImplementedError("Sweep over the states until no value changes by more than 0.001.")
'''
_LEARNER_TEMPLATE = '''
class {name}:
    def __init__(self, env, {parameters}):
{attributes}
        self.{table} = np.zeros({shape})

    def get_action(self, state):
        {get_action_body}

    def update(self, state, action, reward, next_state, terminated, truncated):
        """Learn from one step. If `terminated`, `next_state` has value 0. If only `truncated`, bootstrap from it."""
        raise NotImplementedError("Update self.{table} by {title}.")
'''


def generate_starter(assignment: Assignment, like: str) -> str:
    """Return the source of a starter file. `like` is the command-line spec of `assignment`, shown in its header."""
    if assignment.like in planning.PLANNING_ALGORITHMS:
        name = assignment.like.replace("-", "_")
        parameters = planning.get_required_parameters(assignment.like)
        if "policy" in parameters:
            task = "Return V. policy[s][a] is the probability of action a in state s."
        else:
            task = "Return V, and an optimal action for each state."
        code = _PLANNER_TEMPLATE.format(name=name, parameters=", ".join(parameters), task=task)
    else:
        name, code = _generate_learner_class(assignment)
    return f"# Check your work: gridworld check THIS_FILE.py:{name} --like {like}\nimport numpy as np\n\n{code}"


def _generate_learner_class(assignment: Assignment) -> tuple[str, str]:
    """Return the name and the source of the starter class."""
    method = LEARNING_ALGORITHMS[assignment.like]
    class_name = f"My{method.agent_class.__name__.removesuffix('Agent')}"
    hyperparameters = ["gamma", "alpha", "epsilon"] if method.is_control else ["gamma", "alpha"]
    parameters = list(dict.fromkeys([*hyperparameters, *assignment.required_options]))
    if method.is_monte_carlo and "alpha" not in assignment.fixed_options:  # It uses the sample average.
        parameters.remove("alpha")
    if method.is_control:
        hint = " Return the next action that update has selected, if any." if method.chooses_next_action else ""
        get_action_body = f'raise NotImplementedError("Act ε-greedily.{hint}")'
    elif method.accepts_behavior:
        get_action_body = "return np.random.choice(self.n_actions, p=self.behavior[state])"
    else:
        get_action_body = "return np.random.choice(self.n_actions)"
    options = get_parameter_defaults(method.agent_class) | assignment.fixed_options
    option_labels = [
        f"{name}={options[name]}" for name in ("visits", "traces", "sampling", "m", "r_max") if name in options
    ]
    attributes = [*(f"self.{name} = {name}" for name in parameters), "self.n_actions = env.action_space.n"]
    return class_name, _LEARNER_TEMPLATE.format(
        name=class_name,
        parameters=", ".join(parameters),
        attributes="\n".join(" " * 8 + line for line in attributes),
        table=method.table_name,
        shape="(env.observation_space.n, self.n_actions)" if method.is_control else "env.observation_space.n",
        get_action_body=get_action_body,
        title=", ".join([method.title, *option_labels]),
    )
