-- Between a buffer's bytes and the protocol's UTF-8.
local M = {}

local SEQUENCES = {
    "^[\194-\223][\128-\191]",
    "^[\225-\236\238\239][\128-\191][\128-\191]",
    "^\224[\160-\191][\128-\191]",
    "^\237[\128-\159][\128-\191]",
    "^\240[\144-\191][\128-\191][\128-\191]",
    "^[\241-\243][\128-\191][\128-\191][\128-\191]",
    "^\244[\128-\143][\128-\191][\128-\191]",
}

local function sequence_end(text, at)
    for _, pattern in ipairs(SEQUENCES) do
        local _, last = text:find(pattern, at)
        if last then
            return last
        end
    end
end

-- Each byte that is not part of valid UTF-8, which the daemon would refuse, becomes U+FFFD.
function M.repair(text)
    local parts, from, at = {}, 1, 1
    while at <= #text do
        local last = text:byte(at) < 128 and at or sequence_end(text, at)
        if not last then
            parts[#parts + 1] = text:sub(from, at - 1) .. "\239\191\189"
            from = at + 1
        end
        at = (last or at) + 1
    end
    return table.concat(parts) .. text:sub(from)
end

-- A buffer's lines hold no line ends: 'fileformat' adds them on writing.
function M.lines(text)
    return vim.split(text, "\r?\n")
end

-- For messages, which other plugins may pass on to a terminal. C1 controls count too.
function M.printable(text)
    return (text:gsub("[%z\1-\31\127]", " "):gsub("\194[\128-\159]", " "))
end

function M.fence(lines)
    local longest = 2
    for run in table.concat(lines, "\n"):gmatch("`+") do
        longest = math.max(longest, #run)
    end
    return ("`"):rep(longest + 1)
end

function M.code_block(lines)
    local fence = M.fence(lines)
    return fence .. "\n" .. table.concat(lines, "\n") .. "\n" .. fence .. "\n\n"
end

return M
