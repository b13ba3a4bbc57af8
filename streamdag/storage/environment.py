"""The digest of a whole environment, for code that may read any variable."""

import re
from collections.abc import Mapping

# Stands for every variable that is not volatile, among the variables that a run read.
ALL_VARIABLES = "*"

# These describe a shell, a terminal, a login, a service or a CI job, and differ between runs of the same pipeline.
_VOLATILE_VARIABLE = (
    r"(OLD)?PWD|SHLVL|SHELL|PATH|MANPATH|HOME|USER(NAME)?|LOGNAME|MAIL|HOSTNAME|TMPDIR|TE?MP|PS\d|PROMPT.*|HIST[A-Z]+"
    r"|(COLOR)?TERM|TERMINFO|COLUMNS|LINES|(NO|FORCE)_COLOR|LS_COLORS|LESS[A-Z]*|PAGER|EDITOR|VISUAL|DISPLAY|WINDOW(ID)?"
    r"|XAUTHORITY|STY|TMUX|INVOCATION_ID|JOURNAL_STREAM|NOTIFY_SOCKET|MAKE(FLAGS|LEVEL)|MFLAGS|CI|TRACEPARENT|TF_BUILD"
    r"|BUILD_(ID|NUMBER|TAG|URL|DISPLAY_NAME|BUILDID|BUILDNUMBER)|JOB_(ID|NAME|URL)|EXECUTOR_NUMBER|NODE_NAME"
    r"|GIT_(COMMIT|BRANCH|PREVIOUS_.*)|VIRTUAL_ENV(_PROMPT)?|_.*|(BUILDKITE|CIRCLE|TRAVIS|DRONE).*"
    r"|(CI|GITHUB|GITLAB|RUNNER|ACTIONS|JENKINS|HUDSON|BITBUCKET|CODEBUILD|AIRFLOW_CTX|SLURM|KUBERNETES|SYSTEMD|SUDO|SSH"
    r"|GPG|XDG|DBUS|WAYLAND|GNOME|TERM|TMUX|ITERM|KITTY|VTE|WT|WSL|VSCODE|XPC|MAKE|DIRENV|CONDA|PYENV|UV|PYTEST|POLARS"
    r"|STREAMDAG)_.*"
)


def is_volatile_variable(name: str) -> bool:
    return bool(re.fullmatch(_VOLATILE_VARIABLE, name))


def get_variable_value(environment: Mapping[str, str], name: str) -> str | None:
    """Return the value of the variable `name`. That of `ALL_VARIABLES` is text that changes with any of them."""
    if name != ALL_VARIABLES:
        return environment.get(name)
    return ascii(sorted(item for item in environment.items() if not is_volatile_variable(item[0])))
