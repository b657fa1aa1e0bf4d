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

-- It made these methods functions of `torch` too. A loss may use them and leave `require` to its caller.
local FUNCTIONS = {}
for name in ([[clone contiguous copy dim index indexAdd isContiguous isSameSizeAs nDimension nElement narrow
   select size t transpose typeAs]]):gmatch('%S+') do
   FUNCTIONS[name] = torch.DoubleTensor[name]
end
setmetatable(torch, {__index = function(_, name)
   if FUNCTIONS[name] and (package.loaded.autograd or core.is_strict or not core.here()) then return FUNCTIONS[name] end
end})

core.served.autograd = core.partly('autograd', autograd)
