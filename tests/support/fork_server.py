"""A process that imports the given modules, and then forks a `streamdag` command for each request.

Like the command itself, it does no polars, pyarrow or DuckDB work before it forks. fork_client.py starts it.
"""

import gc
import json
import os
import socket
import sys
from importlib import import_module
from types import ModuleType


def import_modules(names):
    """Import `names`, and return the environment variables that the imports set."""
    initial_environment = dict(os.environ)
    gc.disable()
    for name in names:
        module, _, function = name.partition(":")
        imported_module = import_module(module)
        if function:
            getattr(imported_module, function)()
    gc.freeze()
    return dict(os.environ.items() - initial_environment.items())


def serve_requests(requests):
    """Fork for each request. Return the request in the child; the parent never returns."""
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        with requests.makefile("rb") as lines:
            request = json.loads(lines.readline())
        if not (pid := os.fork()):
            requests.close()
            for number, descriptor in enumerate(descriptors):
                os.dup2(descriptor, number)
                os.close(descriptor)
            return request
        for descriptor in descriptors:
            os.close(descriptor)
        requests.sendall(b"%d\n" % pid)
        requests.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def run_script(arguments, directory, environment):
    """Run the script `arguments[0]` as `__main__`, as the interpreter would."""
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    script = arguments[0]
    sys.argv = arguments
    sys.path[0] = os.path.dirname(script)
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = script
    with open(script) as file:
        code = compile(file.read(), script, "exec")
    exec(code, vars(main))


if __name__ == "__main__":
    library_variables = import_modules(sys.argv[2:])
    request = serve_requests(socket.socket(fileno=int(sys.argv[1])))
    run_script(request["arguments"], request["directory"], library_variables | request["environment"])
