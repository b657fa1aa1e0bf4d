-- A pool of threads. Workers had Lua states of their own, so only the callbacks that take their
-- results can reach a model. Those run, on inert results.
local core = ...
local serving = core.utility('serving')
local RESULTS = 8

local Pool = {specific = serving.nothing, terminate = serving.nothing, acceptsjob = serving.success}
Pool.__index = Pool

function Pool:addjob(...)
   local _, finish = select(type((...)) == 'number' and 2 or 1, ...)
   table.insert(self.waiting, finish or serving.nothing)
end
function Pool:hasjob() return self.waiting[1] ~= nil end
function Pool:dojob()
   local results = {}
   for i = 1, RESULTS do results[i] = core.inert('the result of a job of `threads`') end
   if self:hasjob() then table.remove(self.waiting, 1)(unpack(results)) end
end
function Pool:synchronize()
   while self:hasjob() do self:dojob() end
end

local function new_pool(_, count) return setmetatable({N = count, waiting = {}}, Pool), core.inert('threads') end
local function pool_maker(members)
   members.serialization = serving.nothing
   getmetatable(core.partly('threads', members)).__call = new_pool
   core.libraries[members] = true
   return members
end
return pool_maker{Threads = pool_maker{}}
