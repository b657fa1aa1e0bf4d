-- torch-autograd's view of nn layers: functions of their weights and their input.
local core = ...
local autograd = {}
-- The layer behind each such function.
core.functionals = setmetatable({}, {__mode = 'k'})

function autograd.functionalize(module)
   local first = {}
   for i, weight in ipairs(module.parameters and module:parameters() or {}) do first[i] = weight:clone() end
   local function run(given, input)
      if not first[1] then return module:forward(given, input) end
      for i, weight in ipairs(module:parameters()) do weight:copy(given[i]) end
      return module:forward(input)
   end
   core.functionals[run] = module
   return run, first[1] and first
end

autograd.nn = setmetatable({}, {__index = function(_, name)
   return nn[name] and function(...) return autograd.functionalize(nn[name](...)) end
end})

core.served.autograd = core.partly('autograd', autograd)
