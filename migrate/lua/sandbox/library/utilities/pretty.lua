-- Penlight's `pretty`, with which scripts print their options.
local core = ...
local serving = core.utility('serving')
local pretty = serving.package('pl.pretty')

pretty.dump = serving.success
function pretty.write() return core.inert('the text of pl.pretty.write') end

return pretty
