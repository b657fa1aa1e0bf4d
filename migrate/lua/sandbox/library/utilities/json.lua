-- cjson, and the decoders of dkjson and json. Python parses the text.
local core = ...
local serving = core.utility('serving')
local null = core.host('json null')

-- `for_null` stands where the text has null. The second result says whether it has any.
local function decode(name, text, for_null)
   local is_valid, value, has_null = core.host('json decode', text, for_null)
   if not is_valid then core.refuse(('%s.decode cannot read its text: %s'):format(name, value)) end
   return value, has_null
end

local ESCAPES = {['"'] = '"', ['\\'] = '\\', ['/'] = '/', ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'}
local function quoted(text)
   local escaped = text:gsub('[%c"\\/]', function(sign) return '\\' .. (ESCAPES[sign] or ('u%04x'):format(sign:byte())) end)
   return '"' .. escaped .. '"'
end

-- The length of the array that a table becomes, or nil if it becomes an object.
local function array_length(items, settings)
   local length, count = 0, 0
   for key in next, items do
      if type(key) ~= 'number' or key < 1 or key % 1 ~= 0 then return nil end
      length, count = math.max(length, key), count + 1
   end
   if settings.ratio > 0 and length > count * settings.ratio and length > settings.safe then
      if not settings.converts_sparse then serving.unsupported('cjson.encode', 'with a sparse array') end
      return nil
   end
   return count > 0 and length or nil
end

local function encode(value, settings)
   if core.is_inert(value) then
      settings.unknown = value
      return ''
   end
   if value == nil or value == null then return 'null' end
   if type(value) == 'boolean' then return tostring(value) end
   if type(value) == 'string' then return quoted(value) end
   if type(value) == 'number' and math.abs(value) < math.huge then return ('%.' .. settings.digits .. 'g'):format(value) end
   if type(value) ~= 'table' then
      serving.unsupported('cjson.encode', 'with ' .. (type(value) == 'number' and value or 'a ' .. torch.type(value)))
   end
   local parts, length = {}, array_length(value, settings)
   if length then
      for i = 1, length do parts[i] = encode(value[i], settings) end
      return '[' .. table.concat(parts, ',') .. ']'
   end
   for key, item in next, value do
      if type(key) == 'number' then key = encode(key, settings) end
      if type(key) ~= 'string' then serving.unsupported('cjson.encode', ('with a %s as a key'):format(type(key))) end
      parts[#parts + 1] = quoted(key) .. ':' .. encode(item, settings)
   end
   return '{' .. table.concat(parts, ',') .. '}'
end

local function new_cjson()
   local cjson, serve = serving.package('cjson')
   local settings = {digits = 14, converts_sparse = false, ratio = 2, safe = 10}
   cjson.null, cjson.new = null, new_cjson
   serve('decode', 'string', function(text) return (decode('cjson', text, null)) end)
   serving.pass_inert(cjson, 'decode')
   function cjson.encode(value)
      settings.unknown = nil
      local text = encode(value, settings)
      return settings.unknown or text
   end
   serve('encode_number_precision', 'number|nil', function(digits)
      settings.digits = digits or settings.digits
      return settings.digits
   end)
   serve('encode_sparse_array', 'boolean|nil, number|nil, number|nil', function(converts, ratio, safe)
      if converts ~= nil then settings.converts_sparse = converts end
      settings.ratio, settings.safe = ratio or settings.ratio, safe or settings.safe
      return settings.converts_sparse, settings.ratio, settings.safe
   end)
   return cjson
end

local dkjson, serve_dkjson = serving.package('dkjson')
serve_dkjson('decode', 'string, number|nil, known|nil, nil', function(text, from, for_null)
   return decode('dkjson', text:sub(from or 1), for_null), #text:match('^.*%S') + 1
end)
function dkjson.encode() return core.inert('the text of dkjson.encode') end

-- Several packages were installed as `json`. They disagree on null.
local json, serve_json = serving.package('json')
serve_json('decode', 'string, nil', function(text)
   local value, has_null = decode('json', text)
   if has_null then serving.unsupported('json.decode', 'with a text that has null') end
   return value
end)
function json.encode() return core.inert('the text of json.encode') end

return {cjson = new_cjson, dkjson = dkjson, json = json}
