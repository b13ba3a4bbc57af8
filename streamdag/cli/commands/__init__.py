"""The subcommands. Each module is named for its command, and declares it with `@click.command(NAME)`."""
