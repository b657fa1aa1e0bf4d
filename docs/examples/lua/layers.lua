require 'nn'

local Gram, parent = torch.class('nn.Gram', 'nn.Module')

function Gram:updateOutput(input)
   local n, c, h, w = table.unpack(input:size():totable())
   local maps = input:contiguous():view(n, c, h * w)
   self.output:resize(n, c, c)
   for i = 1, n do
      self.output[i]:mm(maps[i], maps[i]:t())
   end
   -- independent of the image's size
   return self.output:div(h * w)
end

function Gram:updateGradInput(input, gradOutput)
   local maps = input:contiguous():view(input:size(1), input:size(2), -1)
   local both = gradOutput + gradOutput:transpose(2, 3)
   self.gradInput = torch.bmm(both, maps):div(maps:size(3)):viewAs(input)
   return self.gradInput
end

local Gate = torch.class('nn.Gate', 'nn.Module')

function Gate:__init(size, noise)
   parent.__init(self)
   self.weight, self.gradWeight = torch.randn(size), torch.zeros(size)
   self.noise, self.train = noise, true
   self.openness = torch.Tensor()
end

function Gate:updateOutput(input)
   self.openness:resizeAs(self.weight):copy(self.weight)
   if self.train then
      self.openness:add(self.noise, torch.randn(self.weight:size(1)))
   end
   self.openness:sigmoid()
   return self.output:cmul(input, self.openness:view(1, -1):expandAs(input))
end

function Gate:updateGradInput(input, gradOutput)
   return self.gradInput:cmul(gradOutput, self.openness:view(1, -1):expandAs(input))
end

function Gate:accGradParameters(input, gradOutput, scale)
   local slope = torch.cmul(self.openness, 1 - self.openness)
   self.gradWeight:addcmul(scale, torch.cmul(input, gradOutput):sum(1), slope)
end

local Ternary = torch.class('nn.Ternary', 'nn.Module')

function Ternary:__init(gap)
   parent.__init(self)
   self.gap = gap
end

function Ternary:updateOutput(input)
   self.output:sign(input)
   self.output[torch.abs(input):lt(self.gap)] = 0
   return self.output
end

function Ternary:updateGradInput(input, gradOutput)
   -- straight through, but no further than 1
   return self.gradInput:clamp(gradOutput, -1, 1)
end
