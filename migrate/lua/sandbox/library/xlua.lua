-- The package `xlua`.
local core = ...
local function nothing() end

xlua = {progress = nothing, log = nothing, print = nothing}
function xlua.require(name) return require(name) end
function xlua.unpack(given, _, _, ...)
   local named = #given == 1 and type(given[1]) == 'table' and not getmetatable(given[1]) and given[1]
   local values, list = {}, {}
   for i, spec in ipairs{...} do
      if named and not named[1] then list[i] = named[spec.arg] else list[i] = given[i] end
      if list[i] == nil then list[i] = spec.default end
      values[spec.arg] = list[i]
   end
   return values, unpack(list, 1, select('#', ...))
end
function xlua.unpack_class(object, ...)
   for name, value in pairs((xlua.unpack(...))) do object[name] = value end
end

core.served.xlua = core.partly('xlua', xlua)
