-- Penlight's `file`. Writing, copying and removing report success, and do nothing.
local core = ...
local serving = core.utility('serving')
local file = serving.package('pl.file')

file.read, file.modified_time = core.utility('utils').readfile, core.utility('path').getmtime
file.write, file.copy, file.move, file.delete = serving.success, serving.success, serving.success, serving.success

return file
