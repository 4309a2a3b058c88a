-- What the user sees of a reply. A piece is {text, settled}; a chunk is Neovim's {text, highlight}.
local text = require("dgemma.text")

local M = {}

for group, link in pairs({
    DgemmaGhost = "Comment",
    DgemmaUnsettled = "NonText",
    DgemmaNew = "DiffAdd",
    DgemmaOld = "Comment",
}) do
    vim.api.nvim_set_hl(0, group, { link = link, default = true })
end

function M.notify(message, level)
    vim.notify("dgemma: " .. text.printable(message), level or vim.log.levels.ERROR)
end

function M.join(pieces)
    local parts = {}
    for i, piece in ipairs(pieces) do
        parts[i] = piece[1]
    end
    return table.concat(parts)
end

-- A list of chunks for each line. Neovim draws control characters in them as ^[ and the like.
function M.rows(pieces, settled_group)
    local rows = { {} }
    for _, piece in ipairs(pieces) do
        for i, part in ipairs(vim.split(piece[1], "\n", { plain = true })) do
            if i > 1 then
                local last = rows[#rows][#rows[#rows]]
                if last then
                    last[1] = last[1]:gsub("\r$", "")
                end
                rows[#rows + 1] = {}
            end
            if part ~= "" then
                local group = piece[2] and settled_group or "DgemmaUnsettled"
                table.insert(rows[#rows], { (part:gsub("%z", "^@")), group })
            end
        end
    end
    return rows
end

return M
