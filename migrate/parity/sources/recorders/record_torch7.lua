-- Records what Torch7 computes for one model, for `migrate check`. It needs only torch and nn.
local USAGE = [[
Usage: th record_torch7.lua MODEL.t7 -o FILE.safetensors [options]

  --input FILE.t7    a tensor, or a list of tensors
  --input-shape S    a random input instead, such as 2,3,224,224; repeat it for a list
  --target FILE      a criterion's target: a .t7 is loaded, and any other path is passed as text
  --key PATH         where the model is in a table, such as protos.rnn
  --require NAME     a package or .lua file that defines classes of the model; may be repeated
  --train            record training mode
  --twin FILE.t7     run this CPU twin of MODEL.t7, which `migrate record` makes]]

local FORMAT_VERSION = 1
local ELEMENTS = {
   Float = 'F32', Double = 'F64',
   Long = 'I64', Int = 'I32', Short = 'I16', Char = 'I8', Byte = 'U8',
}
local BUFFERS = {'running_mean', 'running_var'}
local COPY_BYTES = 2 ^ 22
local unpack = unpack or table.unpack

local function fail(text, ...)
   error(text:format(...), 0)
end

local function causeOf(problem)
   return (tostring(problem):gsub('\nstack traceback.*', ''):gsub('\n', ' '))
end

local function map(value, fn)
   if torch.type(value) ~= 'table' then return fn(value) end
   local mapped = {}
   for i, item in ipairs(value) do mapped[i] = map(item, fn) end
   return mapped
end

local function isFilled(value)
   return torch.isTensor(value) and value:nElement() > 0
end

local function isFloating(value)
   if not torch.isTensor(value) then return false end
   local kind = value:type()
   return kind:find('Float') or kind:find('Double') or kind:find('Half') or kind:find('CudaTensor')
end

local function json(value)
   if type(value) == 'string' then
      local function escape(char) return ('\\u%04x'):format(char:byte()) end
      return '"' .. value:gsub('[%c"\\]', escape) .. '"'
   elseif type(value) == 'number' then
      return ('%.0f'):format(value)
   elseif type(value) ~= 'table' then
      return tostring(value)
   end
   local parts = {}
   if next(value) == nil or value[1] ~= nil then
      for i, item in ipairs(value) do parts[i] = json(item) end
      return '[' .. table.concat(parts, ',') .. ']'
   end
   for key, item in pairs(value) do table.insert(parts, json(key) .. ':' .. json(item)) end
   table.sort(parts)
   return '{' .. table.concat(parts, ',') .. '}'
end

-- Writes a safetensors file. Tensors go to disk at once, before a later layer overwrites them.
local Writer = {}
Writer.__index = Writer

function Writer.new(path)
   local self = setmetatable({path = path, scratch = path .. '.data', header = {}}, Writer)
   self.file = torch.DiskFile(self.scratch, 'w', true)
   if not self.file then fail('%s: cannot write it. Check that its folder exists.', path) end
   self.file:binary():littleEndianEncoding()
   return self
end

-- A list becomes NAME/0, NAME/1, ... and a number a 0-d double.
function Writer:add(name, value)
   if torch.type(value) == 'table' then
      for i, item in ipairs(value) do self:add(name .. '/' .. (i - 1), item) end
      return
   end
   local isNumber = type(value) == 'number'
   if not (isNumber or isFilled(value)) then return end
   local tensor = isNumber and torch.DoubleTensor{value} or value
   local element = tensor:type():gsub('^torch%.', ''):gsub('^Cuda', ''):gsub('Tensor$', '')
   if not ELEMENTS[element] then element = 'Float' end
   local start = self.file:position() - 1
   local copy = torch[element .. 'Tensor']():resize(tensor:size()):copy(tensor)
   self.file['write' .. element](self.file, copy:storage())
   self.header[name] = {
      dtype = ELEMENTS[element],
      shape = isNumber and {} or tensor:size():totable(),
      data_offsets = {start, self.file:position() - 1},
   }
   if copy:nElement() > COPY_BYTES / 64 then collectgarbage() end
end

function Writer:finish(metadata)
   self.file:close()
   self.header.__metadata__ = metadata
   local header = json(self.header)
   header = header .. (' '):rep(-#header % 8)
   local out = assert(io.open(self.path .. '.part', 'wb'))
   local data = assert(io.open(self.scratch, 'rb'))
   for byte = 0, 7 do out:write(string.char(math.floor(#header / 256 ^ byte) % 256)) end
   assert(out:write(header))
   for chunk in function() return data:read(COPY_BYTES) end do assert(out:write(chunk)) end
   data:close()
   assert(out:close())
   assert(os.rename(self.path .. '.part', self.path))
end

function Writer:cleanUp()
   os.remove(self.scratch)
   os.remove(self.path .. '.part')
end

local function parseArguments(words)
   local options = {['input-shape'] = {}, require = {}}
   local repeated = {['input-shape'] = true, require = true}
   local single = {o = true, input = true, target = true, key = true, twin = true}
   local i = 1
   while words[i] do
      local name = words[i]:match('^%-%-?(.+)')
      if name == 'train' then
         options.train = true
      elseif not name and not options.model then
         options.model = words[i]
      elseif name and (single[name] or repeated[name]) and words[i + 1] then
         i = i + 1
         if single[name] then options[name] = words[i] end
         if repeated[name] then table.insert(options[name], words[i]) end
      else
         fail('%s', USAGE)
      end
      i = i + 1
   end
   if not (options.model and options.o) then fail('%s', USAGE) end
   return options
end

local function load(path, name)
   local ok, value = pcall(torch.load, path)
   if ok then return value end
   local isText, text = pcall(torch.load, path, 'ascii')
   if isText then return text end
   local class = (tostring(value) .. tostring(text)):match('unknown Torch class <(.-)>')
   if class then
      fail('%s: Torch7 does not know %s. Name its package with --require.', name or path, class)
   end
   fail('%s: Torch7 cannot load it: %s', name or path, tostring(value):match('[^\n]*'))
end

local function loadModel(options)
   require 'nn'
   pcall(require, 'nngraph')
   for _, name in ipairs(options.require) do
      local ok, problem = pcall(name:match('%.lua$') and dofile or require, name)
      if not ok then fail('--require %s: %s', name, tostring(problem):match('[^\n]*')) end
   end
   local model = load(options.twin or options.model, options.model)
   for step in (options.key or ''):gmatch('[^.]+') do
      model = type(model) == 'table' and (model[step] or model[tonumber(step) or step]) or nil
   end
   if not (torch.isTypeOf(model, 'nn.Module') or torch.isTypeOf(model, 'nn.Criterion')) then
      fail('%s: no model is %s. Say where it is with --key.', options.model,
         options.key and 'at ' .. options.key or 'at the top')
   end
   return model
end

local function tensorTypeOf(model)
   local parameters = model.parameters and model:parameters()
   local first = parameters and parameters[1] or false
   for _, tensor in ipairs{first, model.gradInput or false, model.output} do
      if isFloating(tensor) then return tensor:type() end
   end
   return model._type
end

local function loadInputs(options, tensorType)
   local function typed(value)
      if not tensorType then return value end
      return map(value, function(x) return isFloating(x) and x:type(tensorType) or x end)
   end
   local input = {}
   for i, shape in ipairs(options['input-shape']) do
      local sizes = {}
      for size in shape:gmatch('%d+') do table.insert(sizes, tonumber(size)) end
      input[i] = torch.randn(torch.LongStorage(sizes))
   end
   input = options.input and load(options.input) or #input > 1 and input or input[1]
   if not input then
      fail('%s: it needs an input. Give --input or --input-shape.', options.model)
   end
   local target = options.target
   return typed(input), typed(target and target:match('%.t7$') and load(target) or target)
end

-- A layer of a CPU twin goes by the class that it stands in for.
local function classOf(module)
   return module.emulates or torch.type(module)
end

-- Recurrent containers run clones of their children, so they count as one layer.
local function childrenOf(module)
   local isRecurrent = module.sharedClones or torch.isTypeOf(module, 'nn.AbstractSequencer')
   if isRecurrent or module.isOneLayer then return {} end
   local children = {}
   for i, child in ipairs(module.modules or {}) do children[i] = {step = i, module = child} end
   if #children == 0 and torch.isTypeOf(module.net, 'nn.Module') then
      children[1] = {step = 'net', module = module.net}
   end
   return children
end

local function placeOf(tensor)
   local storage = tostring(torch.pointer(tensor:storage()))
   return table.concat({storage, tensor:storageOffset(), tensor:nElement()}, ' ')
end

local Recorder = {}
Recorder.__index = Recorder

function Recorder.new(writer, model, train)
   local self = setmetatable({
      writer = writer, model = model, train = train,
      known = {}, patched = {}, calls = {}, weights = {}, weightAt = {}, masks = 0,
   }, Recorder)
   self:register(model, '')
   return self
end

function Recorder:register(module, path)
   if self.known[module] then return end
   local children = childrenOf(module)
   local layer = {path = path, leaf = #children == 0, weights = {}, unanswered = {}}
   self.known[module] = layer
   if layer.leaf then self:registerWeights(module, layer) end
   for _, child in ipairs(children) do
      self:register(child.module, (path == '' and '' or path .. '.') .. child.step)
   end
   if module ~= self.model then self:patch(torch.getmetatable(torch.type(module))) end
end

function Recorder:registerWeights(module, layer)
   local function add(group, field, tensor)
      local place = placeOf(tensor)
      if not self.weightAt[place] then
         local name = (layer.path == '' and '' or layer.path .. '.') .. field
         self.weightAt[place] = {name = name, group = group, tensor = tensor, gradients = {}}
         table.insert(self.weights, self.weightAt[place])
         self.writer:add(group .. '/' .. name, tensor)
      end
      table.insert(layer.weights, self.weightAt[place].name)
      return self.weightAt[place]
   end

   -- Published files often have their gradients removed.
   for field, gradient in pairs{weight = 'gradWeight', bias = 'gradBias'} do
      if module.parameters and isFilled(module[field]) and not isFilled(module[gradient]) then
         module[gradient] = module[field]:clone()
      end
   end
   local parametersOf = module.isOneLayer and nn.Module.parameters or module.parameters
   local parameters, gradients = (parametersOf or function() end)(module)
   for i, tensor in ipairs(parameters or {}) do
      local field = rawequal(tensor, module.weight) and 'weight'
         or rawequal(tensor, module.bias) and 'bias' or 'parameter' .. i
      local gradient = gradients and gradients[i]
      local weight = isFilled(tensor) and add('parameters', field, tensor)
      if weight and isFilled(gradient) then
         -- Layers may share a weight and yet keep their own gradients.
         weight.gradients[placeOf(gradient)] = gradient:zero()
      end
   end
   for _, field in ipairs(BUFFERS) do
      if isFilled(module[field]) then add('buffers', field, module[field]) end
   end
end

-- The class is patched, not the instance, because some layers clone their children by saving them.
function Recorder:patch(class)
   if self.patched[class] then return end
   self.patched[class] = true
   local handlers = {
      updateOutput = self.forward, updateGradInput = self.backward, backward = self.backward,
   }
   for method, handler in pairs(handlers) do
      local original = class[method]
      class[method] = function(module, ...)
         local layer = self.known[module]
         if not layer or layer.busy or module == self.model then return original(module, ...) end
         layer.busy = true
         local result = handler(self, layer, module, original, ...)
         layer.busy = false
         return result
      end
   end
end

function Recorder:forward(layer, module, original, input, ...)
   local call = {
      path = layer.path, type = classOf(module), leaf = layer.leaf, weights = layer.weights,
   }
   -- A call is numbered when it ends, so its input waits in a copy.
   local given = map(input, function(x) return torch.isTensor(x) and x:clone() or x end)
   local generator = torch.getRNGState()
   local output = original(module, input, ...)
   local prefix = ('layers/%d/'):format(#self.calls)
   table.insert(self.calls, call)
   table.insert(layer.unanswered, prefix)
   self.writer:add(prefix .. 'input', given)
   self.writer:add(prefix .. 'output', output)
   call.samples = layer.leaf and self:noteSampling(module, given, generator)
   return output
end

-- Saves a dropout's mask, and tells whether the layer drew numbers that cannot be handed on.
function Recorder:noteSampling(module, input, generator)
   if self.train and torch.type(module):find('Dropout') and isFilled(module.noise) then
      self.writer:add(('dropout/%d/input'):format(self.masks), input)
      local kept = module.noise:ne(0):byte():expand(input:size())
      self.writer:add(('dropout/%d/kept'):format(self.masks), kept)
      self.masks = self.masks + 1
      return false
   end
   return torch.getRNGState():ne(generator):sum() > 0
end

function Recorder:backward(layer, module, original, input, gradOutput, ...)
   local prefix = layer.leaf and table.remove(layer.unanswered)
   if prefix then self.writer:add(prefix .. 'grad_output', gradOutput) end
   local gradInput = original(module, input, gradOutput, ...)
   if prefix then self.writer:add(prefix .. 'grad_input', gradInput) end
   return gradInput
end

function Recorder:addResults(hasGradients)
   for _, weight in ipairs(self.weights) do
      local total
      for _, gradient in pairs(hasGradients and weight.gradients or {}) do
         total = total and total + gradient or gradient
      end
      self.writer:add('grad_parameters/' .. weight.name, total)
      if weight.group == 'buffers' and self.train then
         self.writer:add('buffers_after/' .. weight.name, weight.tensor)
      end
   end
end

local function record(options, writer)
   local model = loadModel(options)
   torch.manualSeed(0)
   local input, target = loadInputs(options, tensorTypeOf(model))
   local isCriterion = torch.isTypeOf(model, 'nn.Criterion')
   if not isCriterion then model[options.train and 'training' or 'evaluate'](model) end
   if model.forget then model:forget() end
   if model.resetStates then model:resetStates() end
   local recorder = Recorder.new(writer, model, options.train)
   writer:add('input', input)
   writer:add('target', target)

   local generator = torch.getRNGState()
   local ok, output = pcall(model.forward, model, input, target)
   if not ok then fail('%s: it fails on this input: %s', options.model, causeOf(output)) end
   writer:add('output', output)
   local samples = #recorder.calls == 0 and recorder:noteSampling(model, input, generator)

   local second = target
   if not isCriterion then
      second = map(output, function(y)
         if not isFilled(y) then return y end
         return y:clone():copy(isFloating(y) and torch.randn(y:size()) or torch.zeros(y:size()))
      end)
      writer:add('grad_output', second)
   end
   local hasGradients, gradInput = pcall(model.backward, model, input, second)
   if hasGradients then
      writer:add('grad_input', gradInput)
   else
      io.stderr:write('warning: only the forward pass is recorded: ', causeOf(gradInput), '\n')
   end
   recorder:addResults(hasGradients)
   writer:finish{
      format_version = tostring(FORMAT_VERSION), evidence = options.twin and 'emulated' or 'torch7',
      runtime = options.twin and 'Torch7, emulated on a CPU twin of the file' or 'Torch7',
      kind = isCriterion and 'criterion' or 'module', class = classOf(model),
      mode = options.train and 'train' or 'eval', key = options.key,
      backward = tostring(hasGradients), samples = tostring(samples), layers = json(recorder.calls),
      target_file = type(target) == 'string' and require('paths').concat(target) or nil,
   }
end

local writer
local ok, problem = pcall(function(...)
   require 'torch'
   local options = parseArguments{...}
   writer = Writer.new(options.o)
   record(options, writer)
end, unpack(arg))
if writer then writer:cleanUp() end
if not ok then io.stderr:write('error: ', tostring(problem), '\n') end
os.exit(ok and 0 or 2)
