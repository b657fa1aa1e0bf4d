-- torch-autograd's view of nn layers: functions of their weights and their input.
local core = ...
local autograd = {}

function autograd.functionalize(module)
   local weights = module:parameters()
   if not (weights and weights[1]) then return function(...) return module:forward(...) end end
   local first = {}
   for i, weight in ipairs(weights) do first[i] = weight:clone() end
   return function(given, input)
      for i, weight in ipairs(module:type(given[1]:type()):parameters()) do weight:copy(given[i]) end
      return module:forward(input)
   end, first
end

autograd.nn = setmetatable({}, {__index = function(_, name)
   return nn[name] and function(...) return autograd.functionalize(nn[name](...)) end
end})

core.served.autograd = core.partly('autograd', autograd)
