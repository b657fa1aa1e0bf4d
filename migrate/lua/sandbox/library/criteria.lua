-- The constructors of the criteria, and the criteria that combine others. rows.lua explains the notation.
local core = ...
local row, utils = core.row, nn.utils

row('MSECriterion AbsCriterion SmoothL1Criterion DistanceRatioCriterion', 'sizeAverage=true')
row('DistKLDivCriterion SoftMarginCriterion MultiLabelMarginCriterion', '; sizeAverage=true')
row('BCECriterion SpatialClassNLLCriterion MultiLabelSoftMarginCriterion', 'weights=nil sizeAverage=true')
row('ClassNLLCriterion', 'weights=nil sizeAverage=true ignoreIndex=-100')
row('L1HingeEmbeddingCriterion', 'margin=1')
row('MarginCriterion HingeEmbeddingCriterion MarginRankingCriterion', 'margin=1; sizeAverage=true')
row('CosineEmbeddingCriterion', 'margin=0; sizeAverage=true')
row('MultiMarginCriterion', 'p=1 weights=nil margin=1; sizeAverage=true')
row('ModuleCriterion', 'criterion inputModule targetModule castTarget=true')
row('L1Cost', '', nil, 'nn.Criterion')
row('SpatialAutoCropMSECriterion', 'sizeAverage=true', nil, 'nn.MSECriterion')
row('WeightedMSECriterion', '; sizeAverage=true', function(self, weight) self.weight = weight:clone() end, 'nn.MSECriterion')

local function with_nll(self, weights, average)
   self.nll = nn.ClassNLLCriterion(weights, average)
   self.sizeAverage, self.oldSizeAverage = self.nll.sizeAverage, self.nll.sizeAverage
end
row('cudnn.SpatialCrossEntropyCriterion', '', with_nll)
-- Its own `sizeAverage` reaches the inner criterion only when it has been changed.
local CrossEntropy = row('CrossEntropyCriterion', '', with_nll)
for method in ('updateOutput updateGradInput'):gmatch('%S+') do
   core.before(CrossEntropy, method, function(self)
      if self.sizeAverage ~= self.oldSizeAverage then self.nll.sizeAverage = self.sizeAverage end
      self.oldSizeAverage = self.sizeAverage
   end)
end

-- The corners of a regular simplex, as unit rows. Corner i is the last to use axis i.
local function simplex(count)
   local corners = torch.zeros(count, count)
   for axis = 1, count - 1 do
      local later = count - axis
      local height = math.sqrt(count * later / ((count - 1) * (later + 1)))
      corners[axis][axis] = height
      corners:select(2, axis):narrow(1, axis + 1, later):fill(-height / later)
   end
   return corners
end
local ClassSimplex = row('ClassSimplexCriterion', 'nClasses; sizeAverage=true', function(self, count)
   self.simplex = simplex(count)
end, 'nn.MSECriterion')
function ClassSimplex:getPredictions(input) return input:view(-1, self.nClasses) * self.simplex:t() end
function ClassSimplex:getTopPrediction(input) return select(2, self:getPredictions(input):max(2)):view(-1) end

-- A criterion as a layer. Its output is a number, and it ignores the gradient that arrives.
local CriterionTable = core.stock_class('nn.CriterionTable', 'nn.Module')
function CriterionTable:__init(criterion)
   nn.Module.__init(self)
   self.criterion = criterion
end
function CriterionTable:updateOutput(input)
   self.output = self.criterion:updateOutput(input[1], input[2])
   return self.output
end
function CriterionTable:updateGradInput(input)
   self.gradInput = {self.criterion:updateGradInput(input[1], input[2])}
   return self.gradInput
end

local function weighted_sum(name, is_parallel)
   local class = core.stock_class(name, 'nn.Criterion')
   local function given(self, i, input, target)
      if not is_parallel then return input, target end
      if self.repeatTarget then return input[i], target end
      return input[i], target[i]
   end
   function class:__init(repeatTarget)
      nn.Criterion.__init(self)
      self.criterions, self.weights, self.repeatTarget = {}, {}, repeatTarget
   end
   function class:add(criterion, weight)
      self.criterions[#self.criterions + 1], self.weights[#self.criterions + 1] = criterion, weight or 1
      return self
   end
   function class:updateOutput(input, target)
      self.output = 0
      for i, term in ipairs(self.criterions) do
         self.output = self.output + self.weights[i] * term:updateOutput(given(self, i, input, target))
      end
      return self.output
   end
   function class:updateGradInput(input, target)
      self.gradInput = utils.recursiveFill(utils.recursiveResizeAs(self.gradInput, input), 0)
      for i, term in ipairs(self.criterions) do
         local gradient = term:updateGradInput(given(self, i, input, target))
         utils.recursiveAdd(is_parallel and self.gradInput[i] or self.gradInput, self.weights[i], gradient)
      end
      return self.gradInput
   end
end
weighted_sum('nn.ParallelCriterion', true)
weighted_sum('nn.MultiCriterion', false)
