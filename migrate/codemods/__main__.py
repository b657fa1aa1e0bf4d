"""Prints docs/codemod-rules.md."""

from migrate.codemods.catalog import markdown

if __name__ == "__main__":
    print(markdown())
