-- What the parent process can ask for.
local core = ...
local requests, layers = {}, {}
core.requests = requests

local function is_layer(value) return torch.isTypeOf(value, 'nn.Module') or torch.isTypeOf(value, 'nn.Criterion') end
local function layers_in(root)
   local found = {}
   for _, value in ipairs((core.reachable(root))) do
      if is_layer(value) then found[#found + 1] = value end
   end
   return found
end

-- Checkpoints were often saved without their gradients and buffers.
local function restore_gradients(object, weights)
   local is_trained = {}
   for _, weight in ipairs(weights) do is_trained[weight] = true end
   for _, layer in ipairs(layers_in(object)) do
      for name, total in pairs{weight = 'gradWeight', bias = 'gradBias'} do
         local value, sums = rawget(layer, name), rawget(layer, total)
         if torch.isTensor(value) and (sums or is_trained[value]) and not (sums and sums:nElement() == value:nElement()) then
            layer[total] = value.new():resizeAs(value):zero()
         end
      end
   end
end

local function parameters(object)
   local weights, sums = {}, {}
   local function add(layer)
      local own, theirs
      if layer.parameters then own, theirs = layer:parameters() end
      for i, weight in ipairs(own or {}) do
         weights[#weights + 1] = weight
         sums[#weights] = theirs and theirs[i] or false
      end
   end
   -- Nothing asked a criterion for its parameters, so that method may never have worked.
   if torch.isTypeOf(object, 'nn.Criterion') then pcall(add, object) else add(object) end
   -- Such a class steps its parts itself.
   local steps_itself = object.updateParameters and core.is_own(object, 'updateParameters')
   if #weights == 0 and steps_itself then
      for _, layer in ipairs(layers_in(object)) do
         if layer ~= object and not layer.modules then add(layer) end
      end
   end
   return weights, sums
end

-- Whether the user's code gave the object this method.
function core.is_own(object, method)
   local class = core.class_of(object)
   while class and rawget(class.methods, method) == nil do class = class.parent end
   return class ~= nil and (class.file ~= nil or core.is_patched(class, method))
end
local stock_methods = {}
for _, class in pairs(core.classes) do
   for _, method in next, class.methods do
      if type(method) == 'function' then stock_methods[method] = true end
   end
end
function core.is_patched(class, method) return not stock_methods[rawget(class.methods, method)] end

local function address(x) return x:nElement() > 0 and torch.pointer(x:storage()) .. ':' .. x:storageOffset() .. ':' .. x:nElement() end

-- Lets a repo's changes to stock classes take effect.
function requests.patch(names)
   for _, name in ipairs(names or {}) do core.load_global(name, true) end
end

-- `known` lists the object's tensors, so that the parent learns which are the parameters.
function requests.host(number, object, known, is_loss, manner)
   restore_gradients(object, (parameters(object)))
   local layer = {object = object, is_loss = is_loss, manner = manner, tensors = {}, sums = {}}
   local place_of, slot_of, summary = {}, {}, {places = {}, values = {}, is_stateful = core.is_own(object, 'forget')}
   for i, x in ipairs(known) do place_of[x] = i end
   local function slot(x)
      if not slot_of[address(x)] then
         table.insert(layer.tensors, {})
         table.insert(layer.sums, {})
         slot_of[address(x)] = #layer.tensors
         summary.places[#layer.tensors], summary.values[#layer.tensors] = place_of[x] or false, not place_of[x] and x
      end
      layer.tensors[slot_of[address(x)]] = x
      return slot_of[address(x)]
   end
   local weights, sums = parameters(object)
   for i, weight in ipairs(weights) do
      if address(weight) then
         local totals = layer.sums[slot(weight)]
         if sums[i] and address(sums[i]) then totals[address(sums[i])] = sums[i] end
      end
   end
   summary.parameters = #layer.tensors
   for _, inner in ipairs(layers_in(object)) do
      for _, name in ipairs{'running_mean', 'running_var', 'running_std'} do
         if torch.isTensor(rawget(inner, name)) and address(inner[name]) then slot(inner[name]) end
      end
   end
   layers[number], layer.slot_of = layer, slot_of
   return summary
end
function requests.drop(number) layers[number] = nil end

local function strictly(action, ...)
   core.is_strict = true
   local result = action(...)
   core.is_strict = false
   return result
end

local function copied(value)
   if torch.isTensor(value) then return value:clone() end
   if type(value) ~= 'table' then return value end
   local copy = {}
   for i = 1, table.maxn(value) do copy[i] = copied(value[i]) or false end
   return copy
end
local function give(layer, values)
   for i, value in ipairs(values) do layer.tensors[i]:copy(value) end
end
local function differs(a, b)
   if type(a) ~= 'table' then return torch.isTensor(a) and not (a:equal(b) or b:ne(b):any()) end
   for i, item in ipairs(a) do
      if differs(item, b[i]) then return true end
   end
   return false
end

function requests.forward(number, is_training, values, input, target)
   local layer = layers[number]
   local object, before, changed = layer.object, copied(input), {}
   give(layer, values)
   local output = strictly(function()
      local switch = object[is_training and 'training' or 'evaluate']
      if switch and layer.is_training ~= is_training then switch(object) end
      layer.is_training, layer.input, layer.target = is_training, input, target
      local method = (layer.manner == 'top' or layer.is_loss) and object.forward or object.updateOutput
      if layer.is_loss then return method(object, input, target) end
      return method(object, input)
   end)
   if output == nil then core.refuse(torch.typename(object) .. ' returns nothing from its forward pass') end
   for i, x in ipairs(layer.tensors) do changed[i] = differs(x, values[i]) and x end
   local first = type(input) == 'table' and input[1] or input
   local is_written = differs(input, before)
   local overwrites = is_written and torch.isTensor(output) and torch.isTensor(first) and address(output) == address(first)
   return {output = copied(output), changed = changed, is_written = is_written, overwrites = overwrites}
end

-- `is_needed` says that something before the layer waits for its gradient.
function requests.backward(number, values, gradient, is_needed)
   local layer = layers[number]
   local object, totals = layer.object, {}
   local root = layer.is_loss and nn.Criterion or nn.Module
   -- A graph takes a missing gradient for none. Anywhere else Torch7 failed.
   if is_needed and layer.manner ~= 'graph' and object.updateGradInput == root.updateGradInput
      and object.backward == root.backward and not core.is_own(object, 'accGradParameters') then
      error('it has no updateGradInput, so Torch7 could not train through it', 0)
   end
   give(layer, values)
   for _, sums in ipairs(layer.sums) do
      for _, x in pairs(sums) do x:zero() end
   end
   local result = strictly(function()
      if layer.is_loss then
         local found = (object.backward or object.updateGradInput)(object, layer.input, layer.target)
         if core.is_own(object, 'accGradParameters') then object:accGradParameters(layer.input, layer.target, 1) end
         return found or object.gradInput
      end
      if layer.manner ~= 'graph' then return object:backward(layer.input, gradient, 1) or object.gradInput end
      local found = object:updateGradInput(layer.input, gradient)
      object:accGradParameters(layer.input, gradient, 1)
      return found
   end)
   for i, sums in ipairs(layer.sums) do
      totals[i] = false
      for _, x in pairs(sums) do totals[i] = totals[i] and totals[i]:add(x) or x:clone() end
   end
   return {input = copied(result) or false, parameters = totals}
end

function requests.forget(number)
   for _, layer in ipairs(layers_in(layers[number].object)) do
      if core.is_own(layer, 'forget') then layer:forget() end
      if core.is_own(layer, 'resetStates') then layer:resetStates() end
   end
end

-- Scripts.
local watched, names = {}, {}
function __watch(name, getter)
   if not watched[name] then names[#names + 1] = name end
   watched[name] = getter
end
local function variable(name)
   local value = watched[name] and watched[name]()
   return value or rawget(_G, name)
end
local function is_model(value) return torch.isTypeOf(value, 'nn.Module') end
local function holds_models(value)
   if is_layer(value) then return true end
   for _, item in pairs(type(value) == 'table' and not core.libraries[value] and value or {}) do
      if is_layer(item) then return true end
   end
   return false
end

local found
function requests.script(path, words, key)
   core.is_script, core.script_folder, arg = true, paths.dirname(path), words or {}
   arg[0] = path
   function core.on_loss(pass)
      if key or pass == 'backward' then core.stop() end
   end
   local chunk = core.compiled(path, 'watched')
   local outcome = core.attempt(chunk, unpack(arg))
   core.on_loss, core.refusal = nil, nil
   found = outcome.value
   local report = {models = {}, returned = type(found), missing = core.last_missing}
   if not (outcome.ok or outcome.stopped) then
      report.place, report.cause, report.is_refusal = outcome.place, outcome.cause, outcome.refused
   end
   for _, frame in ipairs(outcome.frames or {}) do
      if frame.file == path then report.line = frame.line end
   end
   for name in next, _G do
      if not watched[name] then names[#names + 1] = name end
   end
   for _, name in ipairs(names) do
      if is_model(variable(name)) then report.models[name] = torch.typename(variable(name)) end
      local value = variable(name)
      for field, item in pairs(torch.type(value) == 'table' and not core.libraries[value] and value or {}) do
         if is_model(item) and type(field) == 'string' then report.models[name .. '.' .. field] = torch.typename(item) end
      end
   end
   if key then
      local first = key:match('^[^.]*')
      found = type(found) == 'table' and found[tonumber(first) or first] or variable(first)
      for step in key:sub(#first + 1):gmatch('[^.]+') do
         found = type(found) == 'table' and found[tonumber(step) or step] or nil
      end
   elseif not is_layer(found) and holds_models(found) then
      local models = {}
      for name, item in pairs(found) do
         if is_model(item) then models[#models + 1], report.models[tostring(name)] = item, torch.typename(item) end
      end
      if #models == 1 then found = models[1] end
   end
   report.is_layer, report.is_function = is_layer(found), type(found) == 'function'
   return report
end

-- The script's model as a file would hold it, and the files of the classes that the script defined.
function requests.model(flat)
   local count, classes = nil, {}
   if flat then
      found:type(flat:type())
      local weights, views = found:parameters() or {}, {}
      for i, weight in ipairs(weights) do views[i] = weight.new():set(weight) end
      local own = nn.Module.flatten(views)
      count = own:nElement()
      if count == flat:nElement() then own:copy(flat) end
      -- Copied back, since clones that parameters() leaves out share the old memory.
      for i, weight in ipairs(weights) do weight:copy(views[i]) end
   end
   for _, layer in ipairs(layers_in(found)) do
      classes[torch.typename(layer)] = core.class_of(layer).file
      for _, name in ipairs{'output', 'gradInput'} do
         -- What a trial pass left would pass for Torch7's own results.
         if torch.isTensor(rawget(layer, name)) then layer[name] = layer[name].new() end
         if type(rawget(layer, name)) == 'table' then layer[name] = {} end
      end
   end
   return {model = found, count = count, classes = classes}
end

function requests.call(arguments)
   return strictly(function() return (found(unpack(arguments))) end)
end

-- For the translator, which reads the same functions from their source. A table or a function of
-- the user's is described by a handle.
local handles, by_handle, library_names = {}, {[0] = _G}, {}
local function name_members(library, prefix)
   library_names[library] = library_names[library] or prefix:sub(1, -2)
   for key, value in next, library do
      if type(value) == 'function' and type(key) == 'string' then library_names[value] = library_names[value] or prefix .. key end
   end
end
name_members(_G, '')
for name in ('math string table io torch cutorch nn cudnn'):gmatch('%S+') do name_members(_G[name], name .. '.') end
name_members(nn.utils, 'nn.utils.')

local function described(value, name)
   if core.is_inert(value) then return {missing = tostring(value) .. ' is not run by the sandbox'} end
   if type(value) ~= 'table' and type(value) ~= 'function' then return value end
   if not handles[value] then
      by_handle[#by_handle + 1] = value
      handles[value] = #by_handle
   end
   local answer = {handle = handles[value]}
   if type(value) == 'function' then
      answer.file, answer.line, answer.last = core.origin(value)
      answer.functional = core.functionals[value]
      if not (answer.file or answer.functional) then return {builtin = name or library_names[value] or 'a function'} end
   elseif is_layer(value) and not core.libraries[value] then
      answer.layer = value
   elseif core.libraries[value] or library_names[value] then
      answer.library = core.libraries[value] and value.__typename or library_names[value] or name or 'a package'
   end
   return answer
end
function requests.method(typename, key)
   local class = core.need(typename)
   local value = class.methods[key]
   while class.file and class.parent do class = class.parent end
   return described(value, class.name .. '.' .. key)
end
-- The author's own methods that no stock layer has.
function requests.extra_methods(typename)
   local names, class = {}, core.classes[typename]
   for key, value in next, class and class.file and class.methods or {} do
      local is_own = type(value) == 'function' and core.origin(value)
      if is_own and key:find('^%a') and not nn.Container[key] then names[#names + 1] = key end
   end
   return names
end
function requests.member(handle, key)
   local owner = by_handle[handle]
   local class = owner ~= _G and rawget(getmetatable(owner) or {}, '__call') and owner.__typename or rawget(owner, '__typename')
   if class then return requests.method(class, key) end
   local prefix = owner ~= _G and library_names[owner]
   return described(owner[key], type(owner[key]) == 'function' and prefix and prefix .. '.' .. key or nil)
end
function requests.entries(handle)
   local rows = {}
   for key, value in next, by_handle[handle] do
      if type(key) == 'string' or type(key) == 'number' then rows[#rows + 1] = {key, described(value)} end
   end
   return rows
end
function requests.upvalues(handle)
   local rows = {}
   for name, value in pairs(core.upvalues(by_handle[handle])) do rows[#rows + 1] = {name, described(value)} end
   return rows
end
function requests.returned() return described(found) end
function requests.construct(typename, arguments) return core.need(typename).constructor(unpack(arguments)) end
function requests.compute(name, arguments)
   if name == 'descends' then return {torch.isTypeOf(setmetatable({}, core.need(arguments[1]).methods), arguments[2])} end
   local results = {string[name:match('%a+$')](unpack(arguments))}
   if name ~= 'string.gmatch' then return results end
   local rows, row = {}, {results[1]()}
   while row[1] do rows[#rows + 1], row = row, {results[1]()} end
   return rows
end

-- The fields that hold tables of layers now, each layer as its class and its first parameter.
function requests.clones(number)
   local layer, fields = layers[number], {}
   for field, value in next, layer.object do
      for key, item in next, type(field) == 'string' and torch.type(value) == 'table' and value or {} do
         if is_layer(item) and type(key) == 'number' then
            local first = item.parameters and (item:parameters() or {})[1]
            fields[#fields + 1] = {field, key, torch.typename(item), first and layer.slot_of[address(first)] or 0}
         end
      end
   end
   return fields
end
