-- Torch7's files. One in memory holds copies of objects, which is all that scripts used one for.
local core = ...
local File = core.stock_class('torch.File')
local MemoryFile = core.stock_class('torch.MemoryFile', 'torch.File')

for name in ('binary ascii close quiet pedantic autoSpacing noAutoSpacing synchronize longSize'):gmatch('%S+') do
   File[name] = function(self) return self end
end
for name in ('position seekEnd isAscii isBinary isQuiet isReadable isWritable isAutoSpacing hasError clearError')
   :gmatch('%S+') do
   File[name] = core.lacking('File:' .. name)
end
for kind in ('Bool Byte Char Short Int Long Float Double Half String'):gmatch('%S+') do
   File['read' .. kind], File['write' .. kind] = core.lacking('File:read' .. kind), core.lacking('File:write' .. kind)
end

function MemoryFile:__init(content)
   if type(content) == 'userdata' then core.lacking('torch.MemoryFile on the bytes of a storage')() end
   self.objects, self.at, self.is_referenced = type(content) == 'table' and content or {}, 1, true
   self.written, self.copies = {}, {}
end
function MemoryFile:storage() return self.objects end
function File:isReferenced() return self.is_referenced end
function File:referenced(is_on)
   self.is_referenced = is_on
   return self
end
function File:seek(position)
   if position ~= 1 then core.lacking('File:seek to anywhere but the start')() end
   self.at = 1
   return self
end

-- Torch7 wrote a table or a tensor only once to a file, however often it was met.
function File:writeObject(object, _, hook)
   if hook then core.lacking('File:writeObject with a hook')() end
   local tables, tensors = core.reachable(object)
   if not self.is_referenced and #tables + #tensors > 1 then
      core.lacking('File:writeObject after File:referenced(false)')()
   end
   for _, parts in ipairs{tables, tensors} do
      for _, part in ipairs(parts) do
         if self.written[part] then core.lacking('File:writeObject for what the file holds already')() end
         self.written[part] = self.is_referenced
      end
   end
   self.objects[self.at], self.at = {core.deep_copy(object)}, self.at + 1
end

-- Reading the same place again gives the same object.
function File:readObject()
   local slot = self.objects[self.at] or error('there is no object left to read', 0)
   self.at = self.at + 1
   if not (self.is_referenced and self.copies[slot]) then self.copies[slot] = core.deep_copy(slot[1]) end
   return self.copies[slot]
end

function torch.serialize(object) return {{core.deep_copy(object)}} end
function torch.deserialize(objects)
   if type(objects) ~= 'table' then core.lacking('torch.deserialize on bytes')() end
   return core.deep_copy(objects[1][1])
end
torch.serializeToStorage, torch.deserializeFromStorage = torch.serialize, torch.deserialize

function torch.DiskFile(name, mode)
   if mode and mode:find('w') then return core.sink() end
   core.refuse(('it reads %s with a torch.DiskFile, which the sandbox does not have'):format(name))
end
