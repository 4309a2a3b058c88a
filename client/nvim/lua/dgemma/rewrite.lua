-- The prompt of `dgemma edit` and its reading of the reply. A test holds this to client/common/rewrite.c.
local text = require("dgemma.text")

local M = { SURROUNDING_LINES = 100 }

function M.prompt(name, before, lines, after, instruction)
    local function block(title, content)
        return #content > 0 and title .. ":\n" .. text.code_block(content) or ""
    end
    return table.concat({
        "File: " .. name .. "\n\n",
        block("The lines before the text, for context only", before),
        block("The lines after the text, for context only", after),
        block("The text to edit", lines),
        "Edit the text as instructed, and keep everything else in it exactly as it is, ",
        "indentation included. Reply with the whole edited text in one code block fenced by ",
        text.fence(lines),
        " and nothing else.\nInstruction: " .. instruction,
    })
end

-- The length of the fence that starts the line, or 0.
function M.fence_at(line)
    return #(line:match("^(```+)[^`]*$") or "")
end

local function solid(lines)
    local found = {}
    for _, line in ipairs(lines) do
        found[#found + 1] = line:match("^.*%S")
    end
    return found
end

local function share_a_line(some, others)
    local known = {}
    for _, line in ipairs(solid(others)) do
        known[line] = true
    end
    return vim.iter(solid(some)):any(function(line)
        return known[line]
    end)
end

-- The lines that open and close the code block around the edited text. A block that is part of that text
-- does not count, which shows in its fence or in old lines around it.
local function find_wrapper(lines, old)
    local open = 1
    while lines[open] and M.fence_at(lines[open]) == 0 do
        open = open + 1
    end
    if not lines[open] or share_a_line(vim.list_slice(lines, 1, open - 1), old) then
        return nil
    end
    local fence = M.fence_at(lines[open])
    if fence < #text.fence(old) and M.fence_at(old[1]) > 0 then
        return nil
    end
    for close = #lines, open + 1, -1 do
        if #(lines[close]:match("^(`+)%s*$") or "") >= fence then
            return not share_a_line(vim.list_slice(lines, close + 1), old) and open, close
        end
    end
    return open, nil
end

-- The new lines, or nil and what is wrong, worded to follow "the reply".
function M.extract(reply, old)
    if reply:find("%z") then
        return nil, "holds a NUL"
    end
    local lines = text.lines((reply:gsub("\r?\n$", "")))
    local open, close = find_wrapper(lines, old)
    if open and not close then
        return nil, "ends inside its code block"
    elseif open then
        return vim.list_slice(lines, open + 1, close - 1)
    elseif #solid(lines) == 0 then
        return nil, "is empty"
    elseif 2 * #solid(lines) < #solid(old) and not share_a_line(lines, old) then
        return nil, "does not look like an edit of the text"
    end
    return lines
end

return M
