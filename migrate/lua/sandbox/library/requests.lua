-- What the parent process can ask for.
local core = ...
local requests, layers = {}, {}
core.requests, core.hosted = requests, layers

local function is_layer(value) return torch.isTypeOf(value, 'nn.Module') or torch.isTypeOf(value, 'nn.Criterion') end
core.is_layer = is_layer
local function layers_in(root)
   local found = {}
   for _, value in ipairs((core.reachable(root))) do
      if is_layer(value) then found[#found + 1] = value end
   end
   return found
end
core.layers_in = layers_in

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
core.address = address

-- Takes what the user has given, before any of the user's code runs.
function requests.prepare(settings, environment, words, is_reversed)
   core.settings, core.environment, core.is_reversed = settings, environment, is_reversed
   arg = words or core.unknown('arg', 'it comes from a command line, which the saved model does not hold')
end

core.PASSES = {'forward', 'updateOutput', 'backward', 'updateGradInput', 'accGradParameters'}

-- The passes of a stock class that are the user's functions, also by inheritance, with their files.
function core.patches_of(class, found)
   for _, method in ipairs(class.file and {} or core.PASSES) do
      local owner = class
      while owner and rawget(owner.methods, method) == nil do owner = owner.parent end
      local action = owner and rawget(owner.methods, method)
      found[class.name .. '.' .. method] = type(action) == 'function' and core.origin(action) or nil
   end
end

-- Runs files that may change stock classes, and gives the passes that are then redefined.
function requests.patch(files)
   local found = {}
   for _, path in ipairs(files) do core.load_aside(path, path) end
   for name, class in next, files[1] and core.classes or {} do
      if name:find('^nn%.') or name:find('^cudnn%.') then core.patches_of(class, found) end
   end
   return found
end

-- `known` lists the object's tensors, so that the parent learns which are the parameters.
function requests.host(number, object, known, is_loss, manner)
   restore_gradients(object, (parameters(object)))
   local layer = {object = object, is_loss = is_loss, manner = manner, tensors = {}, sums = {}}
   local place_of, slot_of, summary = {}, {}, {places = {}, values = {}, totals = {}, is_stateful = core.is_own(object, 'forget')}
   for i = #known, 1, -1 do
      if torch.isTensor(known[i]) and address(known[i]) then place_of[address(known[i])] = i end
   end
   for i, x in ipairs(known) do place_of[x] = i end
   local function place(x) return place_of[x] or place_of[address(x)] end
   local function slot(x)
      if not slot_of[address(x)] then
         table.insert(layer.tensors, {})
         table.insert(layer.sums, {})
         slot_of[address(x)] = #layer.tensors
         summary.places[#layer.tensors], summary.values[#layer.tensors] = place(x) or false, not place(x) and x
      end
      layer.tensors[slot_of[address(x)]] = x
      return slot_of[address(x)]
   end
   local weights, sums = parameters(object)
   for i, weight in ipairs(weights) do
      if address(weight) then
         local totals = layer.sums[slot(weight)]
         if sums[i] and address(sums[i]) and not totals[address(sums[i])] then
            totals[address(sums[i])] = sums[i]
            if place(weight) and place(sums[i]) then table.insert(summary.totals, {place(weight), place(sums[i])}) end
         end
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
   core.is_strict, core.is_watching, core.last_unset = true, true, nil
   local result = action(...)
   core.is_strict, core.is_watching = false, false
   return result
end

-- Nested lists, with false for what they lack.
local function listed(value)
   if type(value) ~= 'table' then return value end
   local copy = {}
   for i = 1, table.maxn(value) do copy[i] = listed(value[i]) or false end
   return copy
end
local function give(layer, values)
   for i, value in ipairs(values) do layer.tensors[i]:copy(value) end
end
local function differs(a, b) return not (a:equal(b) or b:ne(b):any()) end
-- For each parameter and statistic, its new values, or false if a pass has left them alone.
local function changes(layer, values)
   local found = {}
   for i, x in ipairs(layer.tensors) do found[i] = differs(x, values[i]) and x end
   return found
end
local function leaves(value, found)
   if type(value) ~= 'table' then found[#found + 1] = value end
   for _, item in ipairs(type(value) == 'table' and value or {}) do leaves(item, found) end
   return found
end

-- 'views' if the output is the memory of the first input, 'slices' if it is a part of that.
local function sharing(output, first)
   if not (torch.isTensor(output) and torch.isTensor(first) and address(output) and address(first)) then return 'copies' end
   if torch.pointer(output:storage()) ~= torch.pointer(first:storage()) then return 'copies' end
   return address(output) == address(first) and output:isContiguous() and 'views' or 'slices'
end

-- 'allocates' if the output shares nothing with that of the call before.
local function buffering(layer, output)
   local before, kept = layer.outputs, false
   layer.outputs = leaves(output, {})
   for _, old in ipairs(before or {}) do
      for _, new in ipairs(layer.outputs) do kept = kept or rawequal(old, new) or sharing(old, new) ~= 'copies' end
   end
   return before and not kept and 'allocates' or 'keeps'
end

local function switch(layer, is_training)
   local method = layer.object[is_training and 'training' or 'evaluate']
   if method and layer.is_training ~= is_training then method(layer.object) end
   layer.is_training = is_training
end

-- The new input, in the tensors of the old one.
local function refilled(old, new)
   if type(old) == 'table' and type(new) == 'table' then
      for i, item in ipairs(new) do new[i] = refilled(old[i], item) end
   end
   local fits = torch.isTensor(old) and torch.type(old) == torch.type(new) and old:isContiguous()
   return fits and old:resizeAs(new):copy(new) or new
end

function requests.forward(number, is_training, reuses_input, values, input, target)
   local layer = layers[number]
   if reuses_input then input = refilled(layer.input, input) end
   local object, given, prints, written = layer.object, leaves(input, {}), {}, {}
   for i, x in ipairs(given) do prints[i] = torch.isTensor(x) and {x.new(x), core.host('fingerprint', x)} end
   give(layer, values)
   local output = strictly(function()
      -- A model is loaded in evaluation mode.
      if layer.is_training == nil then switch(layer, false) end
      switch(layer, is_training)
      layer.input, layer.target = input, target
      local method = (layer.manner == 'top' or layer.is_loss) and object.forward or object.updateOutput
      if layer.is_loss then return method(object, input, target) end
      return method(object, input)
   end)
   if output == nil then core.refuse(torch.typename(object) .. ' returns nothing from its forward pass') end
   for i = 1, #given do
      local before = prints[i]
      written[i] = before and core.host('fingerprint', before[1]) ~= before[2] and before[1]
   end
   return {output = listed(output), changed = changes(layer, values), written = written,
      sharing = sharing(output, given[1]), buffering = buffering(layer, output)}
end

-- Whether each layer at these paths trains after `evaluate()`, and after `training()`.
function requests.modes(number, paths)
   local layer, found = layers[number], {}
   for _, is_training in ipairs{false, true} do
      pcall(switch, layer, is_training)
      for i, path in ipairs(paths) do
         local inner = layer.object
         for _, step in ipairs(path) do inner = type(inner) == 'table' and inner[step] or nil end
         found[i] = found[i] or {}
         if type(inner) == 'table' then found[i][is_training and 'training' or 'evaluating'] = inner.train end
      end
   end
   return found
end

-- Which way the tests have gone since the last time, and the layer's own numbers and small tensors.
function requests.observe(number)
   local fields = {}
   for key, value in next, layers[number] and layers[number].object or {} do
      local is_small = torch.isTensor(value) and value:nElement() <= 4096
      if type(key) == 'string' and (is_small or type(value) == 'number') then fields[key] = value end
   end
   return {sightings = core.sightings(), fields = fields}
end

-- `is_needed` says that something before the layer waits for its gradient.
function requests.backward(number, values, gradient, is_needed, start)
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
      for _, x in pairs(sums) do x:fill(start) end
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
      for _, x in pairs(sums) do totals[i] = totals[i] and totals[i]:add(x - start) or x - start end
   end
   return {input = listed(result) or false, parameters = totals, changed = changes(layer, values)}
end

core.strictly, core.listed = strictly, listed

-- What a later in-place layer does to the last output.
function requests.overwrite(number, values)
   for i, x in ipairs(layers[number].outputs) do
      if torch.isTensor(x) then x:copy(values[i]) end
   end
end

function requests.forget(number)
   for _, layer in ipairs(layers_in(layers[number].object)) do
      if core.is_own(layer, 'forget') then layer:forget() end
      if core.is_own(layer, 'resetStates') then layer:resetStates() end
   end
end
