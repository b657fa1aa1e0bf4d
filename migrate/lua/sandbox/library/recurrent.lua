-- The constructors of the rnn package. Their parameters come in Torch7's order.
local core = ...
local row, parameter = core.row, core.parameter

local function chain(...)
   local layers = nn.Sequential()
   for _, layer in ipairs{...} do layers:add(layer) end
   return layers
end
local function beside(container, ...)
   for _, layer in ipairs{...} do container:add(layer) end
   return container
end
local function both(...) return beside(nn.ConcatTable(), ...) end
local function each(...) return beside(nn.ParallelTable(), ...) end
local function pick(...)
   local picked = nn.ConcatTable()
   for _, index in ipairs{...} do picked:add(nn.SelectTable(index)) end
   return picked
end
local function wrapper(name, arguments, finish)
   local class = row(name, arguments, function(self, module, ...)
      self.module, self.modules[1] = module, module
      if finish then finish(self, module, ...) end
   end, 'nn.Container')
   return class
end

local Sequencer = wrapper('Sequencer', '', function(self) self._remember = 'neither' end)
function Sequencer:remember(mode)
   self._remember = mode or 'both'
   return self
end
wrapper('Recursor', '_ rho=9999999')
wrapper('Repeater', '_ rho')
wrapper('MaskZero TrimZero', '_ nInputDim')
row('SequencerCriterion', 'criterion sizeAverage=false')
row('RepeaterCriterion', 'criterion')
row('MaskZeroCriterion', 'criterion nInputDim')
row('SeqReverseSequence', 'dim')
row('LookupTableMaskZero', '', function(self, rows, width)
   parameter(self, 'weight', rows + 1, width)
   self:reset()
end, 'nn.LookupTable')
for method, class in pairs{maskZero = 'MaskZero', trimZero = 'TrimZero'} do
   nn.Module[method] = function(self, rank)
      if not self.recurrentModule then return nn[class](self, rank) end
      self.recurrentModule = nn[class](self.recurrentModule, rank)
      self.modules = {self.recurrentModule}
      return self
   end
end

for name in ('BiSequencer BiSequencerLM'):gmatch('%S+') do
   row(name, '', function(self, forward, backward, merge)
      if not backward then
         backward = forward:clone()
         backward:reset()
      end
      merge = type(merge) == 'table' and merge or nn.JoinTable(1, merge or 1)
      self.forwardModule, self.backwardModule, self.mergeModule = forward, backward, merge
      -- To nn.BiSequencerLM, whatever does not take single steps takes the whole sequence.
      local function over_steps(module)
         local takes_steps = name == 'BiSequencer' or module.step or torch.isTypeOf(module, 'nn.Recursor')
         return takes_steps and nn.Sequencer(module) or module
      end
      self.fwdSeq, self.bwdSeq, self.mergeSeq = over_steps(forward), over_steps(backward), nn.Sequencer(merge)
      self.modules = {self.fwdSeq, self.bwdSeq, self.mergeSeq}
   end, 'nn.Container')
end

-- A layer that takes one step for each call. `cell` builds the step.
local function stepping(name, arguments, cell)
   row(name, arguments, function(self, ...)
      self.step, self.outputs = 1, {}
      self.recurrentModule = cell(self, ...)
      self.modules[1] = self.modules[1] or self.recurrentModule
   end, 'nn.Container')
end
local function only_plain(self, ...)
   for _, option in pairs{...} do
      if option and option ~= 0 then core.refuse(torch.typename(self) .. ' is built here without dropout or batch norm only') end
   end
end
local function mixed(from, state, to)
   return chain(each(nn.Linear(from, to), nn.LinearNoBias(state, to)), nn.CAddTable())
end

stepping('Recurrence', '_ outputSize nInputDim rho', function(_, module) return module end)
stepping('Recurrent', '_ inputModule feedbackModule transferModule rho mergeModule', function(self, start)
   self.startModule = torch.isTypeOf(start, 'nn.Module') and start
      or nn.Add(type(start) == 'table' and torch.LongStorage(start) or start)
   self.transferModule, self.mergeModule = self.transferModule or nn.Sigmoid(), self.mergeModule or nn.CAddTable()
   self.modules = {self.startModule, self.inputModule, self.feedbackModule, self.transferModule, self.mergeModule}
   self.initialModule = chain(self.inputModule:sharedClone(), self.startModule, self.transferModule:sharedClone())
   return chain(each(self.inputModule, self.feedbackModule), self.mergeModule, self.transferModule)
end)

-- From {x, h, c} to {h, c}. The gates are input, candidate, forget and output.
stepping('FastLSTM', 'inputSize outputSize=inputSize rho=9999', function(self, _, _, _, _, _, _, dropout)
   only_plain(self, nn.FastLSTM.bn, dropout)
   local size = self.outputSize
   self.i2g, self.o2g = nn.Linear(self.inputSize, 4 * size), nn.LinearNoBias(size, 4 * size)
   local gates = chain(nn.NarrowTable(1, 2), each(self.i2g, self.o2g), nn.CAddTable(), nn.Reshape(4, size),
      nn.SplitTable(1, 2), each(nn.Sigmoid(), nn.Tanh(), nn.Sigmoid(), nn.Sigmoid()))
   local cell = chain(both(chain(nn.NarrowTable(1, 2), nn.CMulTable()), chain(pick(3, 5), nn.CMulTable())), nn.CAddTable())
   local output = chain(both(chain(nn.SelectTable(1), nn.Tanh()), nn.SelectTable(2)), nn.CMulTable())
   return chain(both(gates, nn.SelectTable(3)), nn.FlattenTable(), both(cell, nn.SelectTable(4)),
      nn.FlattenTable(), both(output, nn.SelectTable(1)))
end)

-- torch-rnn has an nn.LSTM too, which takes a whole sequence and has a weight of its own.
local whole_lstm = row('LSTM', '')
function core.variant(name, fields) return name == 'nn.LSTM' and fields.weight and whole_lstm end

-- The same with peepholes. The gates are forget, input, candidate and output.
stepping('LSTM', 'inputSize outputSize=inputSize rho=9999 cell2gate=true', function(self, _, _, _, _, dropout)
   only_plain(self, dropout)
   local size = self.outputSize
   local function gate(squash, peeps)
      local terms = each(nn.Linear(self.inputSize, size), nn.LinearNoBias(size, size))
      if peeps then terms:add(nn.CMul(size)) end
      return chain(nn.NarrowTable(1, terms:size()), terms, nn.CAddTable(), squash)
   end
   local input_gate = gate(nn.Sigmoid(), self.cell2gate) -- it drew its weights first
   local kept = chain(both(gate(nn.Sigmoid(), self.cell2gate), nn.SelectTable(3)), nn.CMulTable())
   local added = chain(both(input_gate, gate(nn.Tanh())), nn.CMulTable())
   local output = chain(both(chain(nn.SelectTable(3), nn.Tanh()), gate(nn.Sigmoid(), self.cell2gate)), nn.CMulTable())
   return chain(both(nn.NarrowTable(1, 2), chain(both(kept, added), nn.CAddTable())), nn.FlattenTable(),
      both(output, nn.SelectTable(3)))
end)

stepping('GRU', 'inputSize outputSize=inputSize rho=9999', function(self, _, _, _, dropout)
   only_plain(self, dropout)
   local size = self.outputSize
   local x, h = nn.Identity()(), nn.Identity()()
   local gates = nn.Sigmoid()(mixed(self.inputSize, size, 2 * size){x, h})
   local reset, update = nn.SplitTable(1, 2)(nn.Reshape(2, size)(gates)):split(2)
   local candidate = nn.Tanh()(mixed(self.inputSize, size, size){x, nn.CMulTable(){reset, h}})
   local change = nn.CMulTable(){update, nn.CSubTable(){h, candidate}}
   return nn.gModule({x, h}, {nn.CAddTable(){candidate, change}})
end)

-- Whole sequences. The forget or update gate starts open.
for name, gates in pairs{SeqLSTM = 4, SeqGRU = 3} do
   local class = row(name, '', function(self, from, size, projected)
      if projected then core.refuse('nn.SeqLSTM is built here without a projection only') end
      self.batchfirst, self.maskzero, self._remember = false, false, 'neither'
      self.inputsize, self.hiddensize, self.outputsize = from, size, size
      parameter(self, 'weight', from + size, gates * size)
      parameter(self, 'bias', gates * size)
      self:reset()
   end)
   class.remember = Sequencer.remember
   function class:maskZero()
      self.maskzero = true
      return self
   end
   function class:reset(deviation)
      self.bias:zero():narrow(1, self.hiddensize + 1, self.hiddensize):fill(1)
      self.weight:normal(0, deviation or 1 / math.sqrt(self.weight:size(1)))
      return self
   end
end
row('SeqBRNN', '', function(self, from, size, is_batch_first, merge)
   self.forwardModule, self.backwardModule = nn.SeqLSTM(from, size), nn.SeqLSTM(from, size)
   local reversed = chain(nn.SeqReverseSequence(1), self.backwardModule, nn.SeqReverseSequence(1))
   self.module = chain(both(self.forwardModule, reversed), merge or nn.CAddTable())
   if is_batch_first then
      self.module:insert(nn.Transpose{1, 2}, 1)
      self.module:add(nn.Transpose{1, 2})
   end
   self.modules[1] = self.module
end, 'nn.Container')

-- Any other class that has a shim runs when it comes from a file, but cannot be built.
function core.late_class(name)
   if core.host('has shim', name) then
      local class = core.row(name, '')
      function class:__init() core.refuse('the sandbox has no constructor for ' .. name) end
   end
end
