#let report = json("report.json")
#let muted = rgb("#566070")
#let small(body) = text(size: 8pt, fill: muted, body)
#let callout(colour, body) = block(
  width: 100%, inset: 7pt, spacing: 6pt, breakable: false, fill: colour.lighten(90%), stroke: (left: 3pt + colour), body,
)
// A long file name has no space at which to wrap.
#let breakable(cell) = {
  show regex("\S{66,}"): word => word.text.clusters().join(sym.zws)
  cell
}

#set document(title: report.title)
#set page(paper: "a4", margin: (x: 18mm, y: 15mm), footer: context small[
  #report.title #h(1em) #report.banner #h(1fr) #counter(page).display("1 of 1", both: true)
])
#set text(font: ("Noto Sans", "Liberation Sans", "Arial", "Helvetica", "DejaVu Sans"), size: 9pt, fill: rgb("#1d2430"), ligatures: false)
#show heading: it => block(
  width: 100%, above: 16pt, below: 9pt, inset: (bottom: 4pt), sticky: true, stroke: (bottom: 0.5pt + rgb("#d8dee6")),
  text(size: 12pt, fill: rgb("#0b5d8f"), it.body),
)

#let paragraph(item) = {
  let body = if item.label == "" { item.text } else [*#item.label:* #item.text]
  if item.tone == "good" { callout(rgb("#009e73"), body) }
  else if item.tone == "warning" { callout(rgb("#d55e00"), body) }
  else if item.tone == "neutral" { callout(rgb("#8a94a3"), body) }
  else if item.tone == "note" { block(small(body)) }
  else { block(sticky: item.label != "", body) }
}

#let data-table(item) = block(above: 10pt, breakable: item.rows.flatten().map(cell => cell.len()).sum(default: 0) > 1500 or item.rows.len() > 16, {
  set text(size: 8.3pt)
  if item.caption != "" { block(sticky: true, below: 4pt, small(item.caption)) }
  let pairs = item.header.len() == 0
  // Each column gets room for its longest cell, and a long heading wraps.
  let widths = item.header.enumerate().map(((place, name)) => {
    let lengths = item.rows.map(row => row.at(place).clusters().len()) + name.split(" ").map(word => word.len() + 1)
    (calc.min(calc.max(..lengths), 40) + 2) * 1fr
  })
  table(
    columns: if pairs { (27%, 1fr) } else { widths },
    inset: (left: 0pt, right: 4pt, y: 3.5pt),
    stroke: (_, _) => (bottom: 0.4pt + rgb("#e0e5eb")),
    ..if not pairs { (table.header(..item.header.map(strong)),) },
    ..item.rows.map(row => if pairs {
      (text(fill: muted, row.at(0).replace("_", "_" + sym.zws)), breakable(row.at(1)))
    } else { row }).flatten(),
  )
})

#let figures(item) = grid(
  columns: if item.charts.len() == 1 { (50%,) } else { (1fr, 1fr) }, gutter: 12pt,
  ..item.charts.map(chart => block(breakable: false, {
    image(chart.file, width: 100%, alt: chart.title)
    block(above: 4pt, small[*#chart.title.* #chart.caption])
  })),
)

#let cards(item) = {
  let colours = (good: rgb("#009e73"), warning: rgb("#d55e00"), waiting: rgb("#e69f00"), neutral: rgb("#3d95cf"), unknown: rgb("#8a94a3"))
  let columns = if item.answers.len() == 3 { 3 } else { calc.min(2, item.answers.len()) }
  block(breakable: false, grid(
    columns: (1fr,) * columns, gutter: 6pt,
    ..item.answers.map(answer => {
      let colour = colours.at(answer.tone)
      grid.cell(fill: colour.lighten(92%), stroke: (left: 3pt + colour), inset: 7pt)[
        #small(answer.question)
        #block(above: 6pt, below: 6pt, text(size: 11pt, weight: "bold", answer.headline))
        #text(size: 8pt, answer.detail)
      ]
    }),
  ))
}

#let strip(item) = block(breakable: false, spacing: 7pt, {
  let colours = (seen: rgb("#0072b2"), right: rgb("#009e73"), other: white)
  let tiles = item.tiles.map(tile => align(center, {
    let thumbnail = image(str(tile.image) + ".jpg", width: 17.5mm, height: 17.5mm, fit: "contain", alt: tile.label)
    block(stroke: 2.5pt + colours.at(tile.mark), inset: 1.2pt, thumbnail)
    block(above: 4pt, small(tile.label))
  }))
  let caption = align(horizon, [#text(size: 8.5pt, strong(item.name)) \ #small(item.caption)])
  grid(columns: (1fr,) + (22mm,) * 6, gutter: 3pt, caption, ..tiles)
})

#block(below: 9pt, text(size: 20pt, weight: "bold", report.title))
#small(report.subtitle)
#if report.banner != "" { callout(rgb("#e69f00"), strong(report.banner)) }
#for section in report.sections {
  heading(section.title)
  for (place, item) in section.blocks.enumerate() {
    let body = (paragraph: paragraph, table: data-table, figures: figures, strip: strip, cards: cards).at(item.kind)(item)
    let introduces = place == 0 and item.kind == "paragraph" and section.blocks.len() > 1 and item.text.len() < 500
    // The report's last block never gets a page to itself.
    let is_last_but_one = section == report.sections.last() and place == section.blocks.len() - 2
    if introduces { block(width: 100%, sticky: true, above: 6pt, below: 9pt, body) }
    else if is_last_but_one { block(width: 100%, sticky: true, body) }
    else { body }
  }
}
