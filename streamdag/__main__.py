import gc
import sys


def main() -> None:
    sys.set_lazy_imports("normal")  # see streamdag.runtime.import_mode
    gc.disable()  # imports create little garbage
    from streamdag import cli

    gc.freeze()
    gc.enable()
    try:
        cli.main()
    finally:
        gc.freeze()  # otherwise the interpreter collects every pipeline's objects before it exits


if __name__ == "__main__":
    main()
