-- Records which way the author's tests go. sites.py has put these calls into the source.
local core = ...
local seen = {}

local function note(site, outcome, a, b, is_tied)
   local record = seen[site]
   if not record then
      record = {site = site, pairs = {}, count = 0}
      seen[site] = record
   end
   record[outcome and 'held' or 'failed'] = true
   record.tied = record.tied or is_tied or nil
   if a then
      -- The first few pairs, and always the last.
      record.count = math.min(record.count + 1, 4)
      record.pairs[record.count] = {a, b}
   end
end

function __compare(site, sign, a, b)
   local outcome
   if sign == '==' then outcome = a == b
   elseif sign == '~=' then outcome = a ~= b
   elseif sign == '<' then outcome = a < b
   elseif sign == '<=' then outcome = a <= b
   elseif sign == '>' then outcome = a > b
   else outcome = a >= b end
   if core.is_watching and type(a) == 'number' and type(b) == 'number' then note(site, outcome, a, b, a == b) end
   return outcome
end

function __extreme(site, ...)
   local a, b = ...
   if core.is_watching and type(a) == 'number' and type(b) == 'number' then note(site, a < b, a, b, a == b) end
   return ...
end

local first
function __first(value) first = value; return value end
function __last(site, value)
   if core.is_watching and type(first) == 'number' and type(value) == 'number' then note(site, false, first, value) end
   return value
end
-- Rounding and remainders do nothing of note until a number has gone beyond their first step.
local function stepped(site, value, step)
   if not (core.is_watching and type(value) == 'number' and type(step) == 'number') then return end
   note(site, false, math.abs(value), step, true)
   if math.abs(value) >= step then note(site, true) end
end
function __modulus(site, value) stepped(site, first, value); return value end
function __rounded(site, ...) stepped(site, (...), 1); return ... end
function __entered(site)
   if core.is_watching then note(site, true) end
end

-- The next function on tensors is at this site.
local pending
function __at(site, ...)
   pending = core.is_watching and site or nil
   return ...
end

-- Wraps a function on tensors whose result is made of pieces.
function core.watched(name, action)
   return function(...)
      local site = pending
      pending = nil
      if not site then return action(...) end
      for i, bound in ipairs(core.host('sides', name, ...)) do
         -- Each further bound of one call is a site of its own.
         local held, failed, is_tied, largest, limit = unpack(bound)
         if held then note(site + (i - 1) / 8, true, largest, limit, is_tied) end
         if failed then note(site + (i - 1) / 8, false, largest, limit, is_tied) end
      end
      local result = action(...)
      if type(result) == 'boolean' then note(site, result) end
      return result
   end
end

-- What has been seen since the last time.
function core.sightings()
   local found = {}
   for site, record in pairs(seen) do
      record.place = core.host('site', math.floor(site))
      found[#found + 1] = record
   end
   seen = {}
   return found
end
