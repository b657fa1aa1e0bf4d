-- Where Penlight takes a function, it also takes an operator as a string, such as '+'.
local core = ...
local serving = core.utility('serving')

local OPERATORS = {['+'] = true, ['-'] = true, ['*'] = true, ['/'] = true, ['%'] = true, ['^'] = true, ['..'] = true,
   ['<'] = true, ['<='] = true, ['>'] = true, ['>='] = true, ['=='] = true, ['~='] = true}

return function(given)
   if type(given) ~= 'string' then return given end
   if not OPERATORS[given] then serving.unsupported('Penlight', ('with the string %q for a function'):format(given)) end
   local operate = core.compile(('local a, b = ...; return a %s b'):format(given), '=an operator')
   return function(a, b) return operate(serving.known(a), serving.known(b)) end
end
