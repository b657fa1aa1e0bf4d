"""The author's own Lua: found, run in a sandbox, and translated."""
