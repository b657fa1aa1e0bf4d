"""A Lua 5.1 with Torch7's API, in a process of its own. docs/lua.md says what it protects."""
